"""What the Hugging Face hub says of a network. It is kept with the model, which then needs no hub."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from fairscale_ray.common.errors import InputError


@cache
def hub_json(repository: str, file: str) -> dict[str, Any]:
    """`owner/name` or `owner/name@revision`. The hub is not asked about a file that is here already."""
    name, _, revision = repository.partition("@")
    try:
        found = try_to_load_from_cache(name, file, revision=revision or None)
        path = found if isinstance(found, str) else hf_hub_download(name, file, revision=revision or None)
        return json.loads(Path(path).read_text("utf-8"))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"model.name: cannot fetch {file} of {repository} from the Hugging Face hub: {cause:.200}"
        ) from None
