"""Downloads pretrained weights from the Hugging Face hub."""

from multiprocessing.pool import ThreadPool
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants

from ctgcn.errors import InputError

FILE = "model.safetensors"
# The commits that were compared with their originals. Other repositories give their newest.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


class WeightsUnavailable(InputError):
    """The weights are not in the cache, and the hub did not give them."""


def download(repository: str) -> Path:
    """A repository's weights file, which the hub's client fetches once and keeps in its cache.

    The client's variables apply, such as HF_HOME, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE. A hub
    that does not answer is given up after HF_HUB_ETAG_TIMEOUT seconds, 10 by default.

    Args:
        repository: such as "facebook/dinov2-small".

    Returns:
        The path of a local safetensors file.

    Raises:
        WeightsUnavailable: with the cause.
    """
    revision, seconds = REVISIONS.get(repository), constants.HF_HUB_ETAG_TIMEOUT
    cached = None
    try:
        cached = hub.try_to_load_from_cache(repository, FILE, revision=revision)
        if revision and isinstance(cached, str):
            return Path(cached)
        # The client would retry for minutes, and its own timeout starts anew for each of the
        # host's addresses. So ask once first, in a thread that can be left behind.
        url = hub.hf_hub_url(repository, FILE, revision=revision)
        with ThreadPool(1) as pool:
            answer = pool.apply_async(hub.get_hf_file_metadata, [url], {"timeout": 2 * seconds})
            answer.wait(seconds)
        if not answer.ready():
            raise TimeoutError(f"no answer in {seconds} seconds")
        answer.get()
        return Path(hub.hf_hub_download(repository, FILE, revision=revision))
    # The client's errors share no base class, and those of its HTTP library vary by version.
    except Exception as error:
        if isinstance(cached, str):
            return Path(cached)
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise WeightsUnavailable(
            f"Cannot get {FILE} of {repository!r} from the Hugging Face hub: {cause}\n"
            "Check the name and the connection, or point HF_HOME at a cache that has them."
        ) from error
