"""One of two ranks: trains each case of cases.json, comparing the ranks after each cycle."""

import json
from pathlib import Path

import torch
from support import plain, tiny, weights

from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer
from uedlab.util.ranks import Group

torch.set_num_threads(1)
ranks, results = Group(), []
for flags in json.loads(Path("cases.json").read_text()):
    trainer = Trainer(resolve(tiny(**flags)).settings, ranks)
    for _ in range(6):
        trainer.cycle()
        state = trainer.state_dict()
        first, second = ranks.each(plain([state["agent_state_dict"], state["method"]]))
        assert first == second, flags
    results.append([weights(agent) for agent in trainer.arena.agents.values()])
    trainer.arena.close()
if ranks.rank == 0:
    torch.save(results, "weights.pt")
ranks.close()
