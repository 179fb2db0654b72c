"""Position scales, by the vendor and model ids in the reply to VISCA's version inquiry.

The ids and ranges are those of Sony's command lists, as Bitfocus Companion's Sony module tabulates
them. Each scale is a range in camera units divided by the same range in degrees.
"""

from firmware_bridge.ptz.driver import PositionScale

SONY_VENDOR_ID = 0x0001
DEFAULT_SCALE = PositionScale((13.3, 13.3))  # the smallest of any known camera, the EVI-D70
_SONY_MODELS_BY_UNITS_PER_DEG = {
    0x2200 / 170: {
        0x0511: "SRG-120DH",
        0x0516: "SRG-300SE",
        0x051C: "BRC-X400",
        0x051D: "BRC-X401",
        0x0617: "SRG-X400",
        0x0618: "SRG-X120",
        0x061A: "SRG-201M2",
        0x061B: "SRG-HD1M2",
        0x061C: "SRG-X402",
        0x061F: "SRG-X40UH",
        0x0620: "SRG-H40UH",
        0x0621: "SRG-A40",
        0x0622: "SRG-A12",
    },
    0x9CA7 / 170: {0x0519: "BRC-X1000", 0x051A: "BRC-H800", 0x051B: "BRC-H780", 0x051E: "ILME-FR7"},
    0x15400 / 170: {0x0604: "SRG-360SHE", 0x0605: "SRG-280SHE"},
}


def get_model_scale(vendor_id: int, model_id: int) -> PositionScale:
    """Return the model's scale, or DEFAULT_SCALE if the model is unknown."""
    for units_per_deg, model_names in _SONY_MODELS_BY_UNITS_PER_DEG.items():
        if vendor_id == SONY_VENDOR_ID and model_id in model_names:
            model = f"Sony {model_names[model_id]}"
            return PositionScale((units_per_deg, units_per_deg), model=model)
    return DEFAULT_SCALE
