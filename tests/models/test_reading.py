"""The general student tells whole numbers apart, and signals from offsets and round-off."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import close

import uedlab
from uedlab.demos.experts.catalog import ExpertEntry, experts
from uedlab.envs.domains.minigrid.networks import CellStudent
from uedlab.models.codes import CodeReader
from uedlab.models.general import General
from uedlab.models.inputs import Utf8
from uedlab.models.normalizer import Normalizer
from uedlab.native.vetting import compilable_parts
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer
from uedlab.util.sections import Settings

SMALL = {"num_envs": 4, "num_steps": 16, "num_threads": 1, "num_workers": 1, "log_dir": "logs"}
SMALL |= {"network_width": 16, "test_interval": 0, "fuse": "none"}
HUGE = [2**31 - 1, 2**31, 2**32, 2**40, 2**40 + 1, 2**62, 2**62 + 1, -(2**62), 2**63 - 1, -(2**63)]


def reader_of(listed, dtype):
    return CodeReader({"x": [listed]}, spaces.Dict(x=spaces.Box(0, 1, (1,), dtype)))


@pytest.mark.parametrize("listed", [[0], [0, 1], [2, -1, 0, 255], [0, 256, 2**40]])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.int64])
def test_every_whole_number_has_modest_inputs_of_its_own(listed, dtype):
    limits = np.iinfo(dtype)
    codes = [code for code in (*range(-5000, 5000), *HUGE) if limits.min <= code <= limits.max]
    column = np.array(codes, dtype)[:, None]
    reader = reader_of(listed, dtype)
    inputs = reader.read({"x": column})
    assert len(np.unique(inputs, axis=0)) == len(codes)
    assert abs(inputs).max() < 13
    close(reader.read_tensors({"x": torch.tensor(column)}), inputs)
    for place in range(0, len(codes), 101):  # whatever else the batch holds
        assert np.array_equal(reader.read({"x": column[[place]]})[0], inputs[place])


def test_listed_codes_are_one_hot_bytes():
    inputs = reader_of([2, -1, 7], np.int64).read({"x": np.array([[7], [2], [-1]])})
    assert (inputs.dtype, inputs.tolist()) == (np.uint8, [[0, 1], [0, 0], [1, 0]])


def fitted(values, dtype, bound=np.inf, is_all=False):
    """A function that standardises numbers as a normaliser does that has seen these."""
    normalizer = Normalizer({"x": spaces.Box(-bound, bound, (), dtype)}, is_all=is_all)
    for batch in np.split(np.asarray(values, dtype), 4):
        normalizer.update({"x": batch})
    normalizer.load_state_dict(normalizer.state_dict())

    def standardised(numbers):
        numbers = np.asarray(numbers, dtype)
        scores = normalizer({"x": numbers})["x"]
        close(normalizer({"x": torch.tensor(numbers)})["x"], scores)
        return scores

    return standardised


SIGNAL = np.random.default_rng(0).uniform(-1, 1, 1000)


@pytest.mark.parametrize(
    ("offset", "spread", "dtype", "bound"),
    [
        (5.4e6, 2, np.float64, np.inf),
        (-1.7e9, 1e-3, np.float64, np.inf),
        (1e15, 2, np.float64, np.inf),
        (5.4e6, 2, np.float32, np.inf),
        (10**12, 50, np.int64, np.inf),
        (1e-6, 1e-7, np.float32, np.inf),
        (0, 1e-9, np.float64, np.inf),
        (0, 1e-19, np.float32, 1e-18),
        (2e-15, 1e-15, np.float32, np.inf),
        (2e-200, 1e-200, np.float64, np.inf),
        (0, 1e60, np.float64, np.inf),
        (0, 1e200, np.float64, np.inf),
    ],
)
def test_a_signal_is_standardised_on_any_offset(offset, spread, dtype, bound):
    values = offset + spread * SIGNAL
    scores = fitted(values, dtype, bound)(values)
    assert scores.std() == pytest.approx(1, abs=0.01)
    assert abs(scores.mean()) < 0.2


@pytest.mark.parametrize(
    ("offset", "noise", "dtype"),
    [
        (0, 1e-17, np.float32),
        (6e-17, 0, np.float64),
        (1e-6, 0, np.float32),
        (1, 1e-14, np.float64),
        (9.81, 1e-6, np.float32),
        (5_400_000.1, 0, np.float64),
        (5_400_000.1, 2e-9, np.float64),
    ],
)
def test_round_off_is_not_magnified(offset, noise, dtype):
    values = offset + noise * SIGNAL
    assert abs(fitted(values, dtype)([*values, offset + 1e-9, offset - 1e-9])).max() < 1e-6


def test_tiny_numbers_are_a_signal_if_there_is_no_other():
    values = 1e-15 * SIGNAL
    assert fitted(values, np.float32, is_all=True)(values).std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("offset", "markers", "places", "dtype"),
    [
        (0, [1e9], slice(0, None, 50), np.float32),
        (0, [-9999], slice(0, None, 2), np.float32),
        (0, [1e9], slice(7000, 7001), np.float32),
        (0, [9999], slice(5000, None, 2000), np.float32),
        (0, [-1e9, 1e9], slice(0, None, 50), np.float32),
        (0, [np.finfo(np.float32).max], slice(0, None, 50), np.float32),
        (0, [1e305], slice(0, None, 50), np.float64),
        (101_325, [0], slice(0, None, 50), np.float32),
    ],
)
def test_a_marker_does_not_drown_the_readings(offset, markers, places, dtype):
    readings = offset + SIGNAL
    values = np.tile(readings, 8)
    values[places] = np.resize(markers, len(values[places]))
    standardised = fitted(values, dtype)
    assert standardised(readings).std() == pytest.approx(1, abs=0.05)
    assert all(10 < abs(score) < 30 for score in standardised(markers))


@pytest.mark.parametrize(
    "values",
    [SIGNAL**9 * 1000, np.where(SIGNAL > 0.9, 500, 0), np.where(SIGNAL > 0.9, 2, 1e-6 * SIGNAL)],
)
def test_heavy_tails_and_switches_have_the_plain_statistics(values):
    close(
        fitted(values, np.float64)(values), ((values - values.mean()) / values.std()).astype("f4")
    )


def image_student(dtype, bounds):
    space = spaces.Dict(x=spaces.Box(*bounds, (16, 16, 2), dtype))
    return General(space, spaces.Discrete(2), Settings({"normalize_observations": True}))


def images_from(low, high, dtype):
    """Four images. The first channel runs from `low` to `high`, and the second is 0."""
    images = np.zeros((4, 16, 16, 2), dtype)
    images[..., 0] = np.linspace(low, high, 4)[:, None, None]
    return {"x": images}


@pytest.mark.parametrize(
    ("low", "high", "dtype", "bounds"),
    [
        (1000, 1021, np.uint16, (0, 65535)),
        (101_325, 101_331, np.float32, (-np.inf, np.inf)),
        (300, 306, np.float32, (0, 1e6)),
        (0, 3e-15, np.float32, (0, np.inf)),
        (-3e200, 3e200, np.float64, (-np.inf, np.inf)),
    ],
)
def test_a_faint_image_is_stretched(low, high, dtype, bounds):
    seen = images_from(low, high, dtype)
    trained = image_student(dtype, bounds)
    trained.normalizer.update(seen)
    student = image_student(dtype, bounds)
    student.load_state_dict(trained.state_dict())
    prepared = student.inputs(seen)["x"]
    encoder = student.encoders[0]
    inputs = (prepared - encoder.centre) / encoder.scale
    assert inputs[:, 0, 0, 0].tolist() == pytest.approx([-1, -1 / 3, 1 / 3, 1], abs=1e-4)
    close(student.prepare_tensors({"x": torch.tensor(seen["x"])})["x"], prepared)


@pytest.mark.parametrize(("high", "is_stored"), [(0.6, False), (0.003, True)])
def test_a_clear_image_and_a_stored_students_are_not_stretched(high, is_stored):
    student = image_student(np.float32, (0, 1))
    if is_stored:
        weights = student.state_dict()
        student.load_state_dict({k: v for k, v in weights.items() if "normalizer" not in k})
        student.load_state_dict(student.state_dict())
    seen = images_from(0, high, np.float32)
    student.normalizer.update(seen)
    assert np.array_equal(student.inputs(seen)["x"], seen["x"])


@pytest.mark.parametrize("seen", [[0, 1, 1, 0], [2, 4, 3, 3], [7, 7, 7, 7]])
def test_outliers_keep_their_order_and_stay_modest(seen):
    scores = fitted(seen, np.int64)([-(2**62), -256, -128, 0, 40, 72, 256, 2048, 2**62])
    assert (np.diff(scores) > 0.01).all()
    assert abs(scores).max() < 25


class Meter(gymnasium.Env):
    """Shows a reading on a large offset, and a tile that is large only at the 70th step."""

    observation_space = spaces.Dict(
        reading=spaces.Box(-np.inf, np.inf, (1,), np.float64),
        tiles=spaces.Box(-(2**40), 2**40, (1, 2), np.int64),
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation(), {}

    def step(self, action):
        self.steps += 1
        return self.observation(), 0.0, self.steps == 72, False, {}

    def observation(self):
        reading = 1e9 + self.np_random.uniform(-1, 1, 1)
        return {"reading": reading, "tiles": np.array([[2, 256 if self.steps == 70 else 0]])}


def is_high(observation):
    return int(observation["reading"][0] > 1e9)


@pytest.fixture
def meter(own_domains):
    uedlab.register_env("Meter-v0", Meter)
    return "Meter-v0"


def test_a_rollout_keeps_a_code_that_comes_late(meter):
    flags = SMALL | {"env_name": meter, "method": "dr", "num_steps": 72}
    flags["coded_observations"] = {"tiles": [[0, 2]]}
    trainer = Trainer(resolve(flags).settings)
    network = trainer.arena.student.network
    stored = trainer.cycle().rollout.inputs["codes:"]
    for step, tile in ((69, 0), (70, 256)):
        close(stored[step, :1], network.codes.read({"tiles": np.array([[[2, tile]]])}))


@pytest.mark.parametrize("method", ["bc", "dagger"])
def test_a_clone_sees_a_signal_on_a_large_offset(meter, monkeypatch, method):
    flags = SMALL | {"env_name": meter, "epochs": 6, "lr": 0.01}
    if method == "bc":
        uedlab.collect(is_high, env_name=meter, episodes=3, out="d", num_workers=1)
        run = uedlab.imitate("d", **flags)
    else:
        monkeypatch.setitem(experts._values, "meter", ExpertEntry(meter, is_high))
        run = uedlab.imitate(expert="meter", **flags)
    policy = uedlab.load_policy(run)
    tiles = np.array([[2, 0]])
    observations = [
        {"reading": np.array([1e9 + x]), "tiles": tiles} for x in (-0.9, -0.4, 0.4, 0.9)
    ]
    assert [policy.act(seen, deterministic=True) for seen in observations] == [0, 0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pt2", "onnx"])
def test_an_export_reads_as_the_student_does(meter, kind):
    run = uedlab.train(**SMALL, env_name=meter, method="dr", num_env_steps=64)
    seen = {
        "reading": 1e9 + np.array([[-0.5], [0.5], [900], [-1e9]]),
        "tiles": np.array([[[2, 256]], [[-3, 0]], [[2**40, 72]], [[-(2**40), 2**40 - 1]]]),
    }
    network = uedlab.load_policy(run).network
    state = network.initial_state(4)
    with torch.no_grad():
        expected = network.step(network.inputs(seen), state)[0]
    path = uedlab.export(run, f"policy.{kind}")
    if kind == "pt2":
        tensors = {name: torch.tensor(rows) for name, rows in seen.items()}
        logits = torch.export.load(path).module()(tensors, state)[0]
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        logits = session.run(None, seen | {"state": state.numpy()})[0]
    close(logits, expected)


@pytest.mark.parametrize(
    ("space", "cause"),
    [(spaces.Box(0, 255, (), np.uint8), "uint8"), (spaces.Discrete(9), "outside")],
)
def test_a_dataset_whose_numbers_the_env_cannot_hold_is_refused(space, cause):
    episode = uedlab.Demonstration({"x": np.array([0, 256])}, *np.zeros((4, 1), int))
    with pytest.raises(uedlab.UserError, match=cause):
        episode.fitted_to(spaces.Dict(x=space), spaces.Discrete(2))


def minigrid_student(network, codes):
    space = spaces.Dict(
        image=spaces.Box(0, 255, (3, 3, 3), np.uint8),
        direction=spaces.Discrete(4),
        mission=Utf8(16),
    )
    settings = Settings({"coded_observations": codes, "recurrent_hidden_size": 8})
    return network(space, spaces.Discrete(3), settings)


def minigrid_batch(highest_code):
    missions = [Utf8(16).encode(text) for text in ("go to the key", "go to the box")]
    image = np.random.default_rng(0).integers(highest_code + 1, size=(2, 3, 3, 3), dtype=np.uint8)
    return {"image": image, "direction": np.array([0, 3]), "mission": np.stack(missions)}


@pytest.mark.parametrize("network", [General, CellStudent])
def test_an_observation_with_no_channels_is_not_read(network):
    student = minigrid_student(network, '{"image": [[0, 1, 2, 3]], "mission": []}')
    seen = minigrid_batch(3)
    del seen["mission"]
    assert student.step(student.inputs(seen), student.initial_state(2))[0].shape == (2, 3)
    assert compilable_parts(student) == ["encode", "heads"]
    with pytest.raises(uedlab.UserError, match="nothing to read"):
        minigrid_student(network, '{"image": [], "mission": [], "direction": []}')


@pytest.mark.parametrize("highest_code", [3, 255])
@pytest.mark.parametrize("codes", [None, '{"mission": []}'])
def test_the_cell_student_prepares_arrays_as_it_does_tensors(codes, highest_code):
    student = minigrid_student(CellStudent, codes)
    seen = minigrid_batch(highest_code)
    tensors = student.prepare_tensors({name: torch.tensor(rows) for name, rows in seen.items()})
    assert np.array_equal(student.prepare(seen)["features"], tensors["features"])
