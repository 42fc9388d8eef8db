"""Where a message stands in a log decides how much it counts."""

from gpudoctor.explain import explain

STARTUP = """\
WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions. xFormers was built for:
Traceback (most recent call last):
  File "/app/custom_nodes/extra/__init__.py", line 3, in <module>
    import triton
ModuleNotFoundError: No module named 'triton'

Cannot import /app/custom_nodes/extra module for custom nodes: No module named 'triton'
Starting server
To see the GUI go to: http://127.0.0.1:8188
got prompt
"""


def traceback(message):
    return f'Traceback (most recent call last):\n  File "/app/run.py", line 9, in <module>\n    run()\n{message}\n'


def test_a_log_of_a_run_that_worked_has_no_error(catalog, machine_of):
    findings = explain(STARTUP + "Prompt executed in 4.21 seconds\n", machine_of(["RTX 3060"]), catalog)
    assert "error" not in {finding.severity for finding in findings}


def test_the_last_error_outranks_what_was_survived(causes):
    log = STARTUP + traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
    assert causes(log, gpus=["RTX 3060"])[0] == "out-of-memory"


def test_an_unknown_last_error_is_not_blamed_on_earlier_messages(catalog, machine_of):
    first, *others = explain(STARTUP + traceback("KeyError: 'steps'"), machine_of(["RTX 3060"]), catalog)
    assert first.code == "last-error-unknown"
    assert "KeyError" in first.evidence[0]
    assert others
    assert all(other.title.startswith("Also in the log") and other.severity == "info" for other in others)


def test_a_chained_exception_is_explained_by_its_cause(causes):
    log = (
        traceback("RuntimeError: operator torchvision::nms does not exist")
        + "\nThe above exception was the direct cause of the following exception:\n\n"
        + traceback("RuntimeError: the model could not be made")
    )
    assert causes(log)[0] == "package-mismatch"
