"""The Hugging Face commits of the timm weights that the packaged configs name.

The starter's layers fit only the backbone weights that they were trained on, and the main branch
of a repository can change.
"""

_REVISIONS = {
    "resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
}


def pinned_source(name: str) -> dict[str, str]:
    """timm's `pretrained_cfg_overlay` for a model. It is empty for one that is not pinned."""
    return {"hf_hub_id": f"timm/{name}@{_REVISIONS[name]}"} if name in _REVISIONS else {}
