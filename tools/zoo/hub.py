"""Downloads from the Hugging Face hub, failing within seconds where it cannot be reached."""

import re

import httpx
import huggingface_hub

PROBE_TIMEOUT_S = 10


class Unreachable(Exception):
    pass


def download(repository, filename):
    cached = huggingface_hub.try_to_load_from_cache(repository, filename)
    if isinstance(cached, str):
        return cached
    try:
        # The download retries for minutes, so ask once whether anything answers.
        huggingface_hub.get_hf_file_metadata(
            huggingface_hub.hf_hub_url(repository, "config.json"), timeout=PROBE_TIMEOUT_S
        )
        return huggingface_hub.hf_hub_download(repository, filename)
    except (OSError, httpx.HTTPError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        cause = re.sub(r"://\S*@", "://", cause)  # HF_ENDPOINT may hold a password.
        raise Unreachable(f"cannot fetch {repository} from the Hugging Face hub: {cause}") from None
