import numpy as np
import pytest
from pytest import approx

from promptmix.speech.audio import perturb
from promptmix.speech.options import Perturbations
from promptmix.system.errors import ExperimentError


def always(kind, amount):
    return Perturbations.from_mapping({kind: {"min": amount, "max": amount, "p": 1}})


def test_speed_divides_the_length_and_raises_the_pitch(tone):
    faster = perturb(tone(), 16_000, always("speed", 1.25), 0)

    assert faster.dtype == np.float32
    assert faster[200:-200] == approx(tone(0.8, hertz=550)[200:-200], abs=1e-3)


def test_gain_is_not_clipped(tone):
    assert perturb(tone(), 16_000, always("gain", 20), 0).max() == approx(5)


@pytest.mark.parametrize(
    ("milliseconds", "expected"), [(1, [2, 3, 0]), (-2, [0, 0, 1]), (0, [1, 2, 3]), (4, [1, 2, 3])]
)
def test_a_positive_shift_is_earlier(milliseconds, expected):
    assert (
        perturb(np.float32([1, 2, 3]), 1000, always("shift", milliseconds), 0).tolist() == expected
    )


def test_the_key_alone_decides_and_a_tenth_are_changed():
    gain = Perturbations.from_mapping({"gain": True, "speed": False})

    def decibels(keys):
        return [20 * np.log10(perturb(np.ones(1), 16_000, gain, key)[0]) for key in keys]

    drawn = np.array(decibels(range(2000)))
    assert decibels(reversed(range(2000))) == drawn[::-1].tolist()
    assert np.mean(drawn != 0) == approx(0.1, abs=0.02)
    assert (drawn.min(), drawn.max()) == approx((-10, 10), abs=0.5)
    assert gain and not Perturbations()


def test_discrete_speeds_are_the_ends_and_one():
    speed = Perturbations.from_mapping({"speed": {"min": 0.5, "max": 2, "p": 1, "discrete": True}})
    clip = np.ones(100, np.float32)

    assert {len(perturb(clip, 16_000, speed, key)) for key in range(20)} == {50, 100, 200}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"sped": True}, "Did you mean 'speed'"),
        ({"gain": 3}, "true, false or a table"),
        ({"gain": {"discrete": True}}, "unknown setting 'discrete'"),
        ({"shift": {"p": 10}}, "a probability"),
        ({"speed": {"min": 0}}, "0.1 <= min"),
    ],
)
def test_bad_settings_are_refused(table, message):
    with pytest.raises(ExperimentError, match=message):
        Perturbations.from_mapping(table)
