import contextlib
import copy
import sys
import unittest

import torch

raises = unittest.TestCase().assertRaisesRegex


def on_card(tensor):
    """Asks torch's dispatcher, which the bridge cannot mislead."""
    return "PrivateUse1" in str(torch._C._dispatch_keys(tensor))


def matches(actual, expected, tolerance=1e-4):
    """`actual` is on the card and has the CPU's values."""
    assert on_card(actual)
    assert not on_card(expected)
    torch.testing.assert_close(actual.cpu(), expected, rtol=tolerance, atol=tolerance)


def first_output(output):
    return output[0] if isinstance(output, tuple) else output


def losses(model, batch, make_optimizer, steps=4):
    optimizer = make_optimizer(model.parameters())
    history = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (first_output(model(batch)) - 1).square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        history.append(loss.detach())
    return torch.stack(history)


def trains_like_the_cpu(model, batch, make_optimizer=None, wrap=lambda model: model):
    make_optimizer = make_optimizer or (lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9))
    actual = losses(wrap(copy.deepcopy(model).to("cuda")), batch.cuda(), make_optimizer)
    matches(actual, losses(model, batch, make_optimizer))
    assert actual[-1] < actual[0]


@contextlib.contextmanager
def stays_on_the_card():
    """No operation in the block runs on the CPU."""
    counts = sys.modules["_gpudoctor.bridge.fallbacks"]._counts
    before = counts.copy()
    yield
    assert counts == before, counts - before
