"""No checksum covers the index of a zip file."""

import io

import pytest

from sb3_fa import DQN, load_agent
from tests.helpers import Noise


@pytest.mark.parametrize("offset", [26, 33], ids=["size", "length of comment"])
@pytest.mark.parametrize("name", [b"policy.pth", b"system_info.txt"])
def test_a_wrong_number_in_the_index_is_refused(name, offset, tmp_path):
    DQN("MlpPolicy", Noise(), buffer_size=9).save(file := io.BytesIO())
    damaged = bytearray(file.getvalue())
    damaged[damaged.rindex(b"PK\x01\x02", 0, damaged.rindex(name)) + offset] ^= 0x40
    (tmp_path / "model.zip").write_bytes(damaged)
    for load in (DQN.load, load_agent):
        with pytest.raises(ValueError, match="damaged"):
            load(tmp_path / "model")
