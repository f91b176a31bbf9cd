import os
import signal

import pytest

from ssod_jax.io.files import replacing, write_atomically


def full_disk():
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("event", "raised", "message"),
    [
        (full_disk, OSError, "No space left on device: .*result.txt"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), SystemExit, "143"),
    ],
)
def test_a_write_that_ends_early_leaves_only_the_earlier_file(tmp_path, event, raised, message):
    write_atomically(path := tmp_path / "result.txt", b"earlier")
    with pytest.raises(raised, match=message), replacing(path) as partial:
        partial.write_bytes(b"half")
        event()
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"earlier")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_name_may_be_as_long_as_the_system_allows(tmp_path):
    write_atomically(path := tmp_path / ("n" * 255), b"whole")
    assert path.read_bytes() == b"whole"
