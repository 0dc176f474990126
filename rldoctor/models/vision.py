"""Parameter counts of vision towers from config.json: the matrices of their layers and projectors."""

from .config import Config


def count_vision_parameters(config: Config, text_width: int) -> int:
    """With the projector into the language model. 0 where there is no tower, or its size is not stated."""
    tower = (config.section("thinker_config") or config).section("vision_config")
    if tower is None:
        return 0
    kind = tower.text("model_type") or config.text("model_type") or ""
    if kind.startswith("qwen2_vl"):  # its files leave out what equals the defaults
        layers, width = tower.size("depth") or 32, tower.size("embed_dim") or 1280
        mlp = 2 * width * (tower.size("mlp_ratio") or 4)
    else:
        layers, width = tower.size("depth", "num_hidden_layers") or 0, tower.size("hidden_size") or 0
        mlp = (3 if kind.startswith(("qwen2_5", "pixtral")) else 2) * (tower.size("intermediate_size") or 0)
    if not kind.startswith("qwen"):
        return layers * width * (4 * width + mlp) + width * text_width
    merged = width * (tower.size("spatial_merge_size") or 2) ** 2
    mergers = 1 + len(tower.items("deepstack_visual_indexes"))
    return layers * width * (4 * width + mlp) + mergers * merged * (merged + text_width)
