# Train a maze agent, record it on the levels that it found hard, clone it, and score both.
#   uedlab pipeline examples/clone_maze_agent.yaml
output: pipelines/clone_maze_agent
variables:
  seed: 1
stages:
  teacher:
    kind: train
    preset: maze_fast
    seed: ${variables.seed}
  teacher_score:
    kind: eval
    benchmark: maze12
  collect:
    buffer: ${stages.teacher.result.run}
    episodes: 5000
    threshold: 0.01
    greedy: false
    seed: ${variables.seed}
  replay:
    gif: first_episodes.gif
    episodes: 0-2
  imitate:
    seed: ${variables.seed}
  eval:
    benchmark: maze12
