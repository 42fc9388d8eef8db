"""Helpers for the cases about 16-bit formats that the driver lacks."""

import contextlib
import sys
from unittest import mock

import torch
from expectations import on_card, stays_on_the_card

HALF_DTYPES = (torch.bfloat16, torch.float16)


@contextlib.contextmanager
def without_16_bit_formats():
    """Make the bridge act as on a driver that has neither format, such as Polaris's."""
    bridge = sys.modules["_gpudoctor.bridge.half_precision"]
    with mock.patch.object(bridge, "list_native_dtypes", lambda number: frozenset()), stays_on_the_card():
        yield


def same_bits(actual, expected):
    assert on_card(actual)
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)
    is_number = ~expected.isnan()
    assert torch.equal(actual.cpu().signbit()[is_number], expected.signbit()[is_number])
