"""Files' checksums, and salted hashes by which a shared model knows ids without holding them."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

# Record numbers are few enough to try them all against a fast hash.
SCRYPT = {"n": 2**10, "r": 8, "p": 1, "dklen": 16}
MANY = 64


@lru_cache(2**18)
def salted(text: str, salt: str) -> str:
    word = text.casefold().encode("utf-8", "surrogateescape")
    return hashlib.scrypt(word, salt=bytes.fromhex(salt), **SCRYPT).hex()


def salted_all(names: Iterable[str], salt: str) -> dict[str, str]:
    listed = list(set(names) - {""})
    with ThreadPoolExecutor() as pool:  # which starts no thread unless it is used
        spread = pool.map if len(listed) > MANY else map
        return dict(zip(listed, spread(salted, listed, [salt] * len(listed)), strict=True))


def file_checksum(file: str | Path) -> str:
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
