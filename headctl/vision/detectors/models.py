"""Neural network files, from a download cache or a user's directory, verified by SHA-256."""

from dataclasses import dataclass
from pathlib import Path

import platformdirs
import pooch


@dataclass(frozen=True)
class ModelFile:
    name: str
    sha256: str
    url: str

    def resolve_path(self, directory: Path | None) -> Path:
        """Return the verified file in `directory`, which is never written, or raise OSError.

        If `directory` is None, use the cache, and download the file if necessary.
        """
        if directory is None:
            return self.download_file(None)
        path = directory / self.name
        if path.is_file() and pooch.file_hash(str(path)) == self.sha256:
            return path
        cause = "corrupt (wrong sha256)" if path.exists() else "missing"
        raise OSError(
            f"{path} is {cause}: download it from {self.url}, run `headctl models`, or unset "
            "HEADCTL_MODELS"
        )

    def download_file(self, directory: Path | None) -> Path:
        """Download the file to `directory`, or the cache, unless a valid copy is there."""
        pooch.get_logger().setLevel("WARNING")
        directory = directory or platformdirs.user_cache_path("headctl")
        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", self.name, directory))
        except (OSError, ValueError) as error:
            raise OSError(
                f"cannot download {self.name} from {self.url} ({type(error).__name__}): fetch it "
                "some other way, and set HEADCTL_MODELS to the directory that contains it"
            ) from error


YUNET = ModelFile(
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    "https://huggingface.co/opencv/face_detection_yunet/resolve/"
    "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310/face_detection_yunet_2023mar.onnx",
)
FASTEST_DET = ModelFile(
    "FastestDet.onnx",
    "31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880",
    "https://raw.githubusercontent.com/dog-qiuqiu/FastestDet/"
    "50473cd155cb088aa4a99e64ff6a4b3c24fa07e1/example/onnx-runtime/FastestDet.onnx",
)
_NANOTRACK_BASE_URL = (
    "https://raw.githubusercontent.com/HonglinChu/SiamTrackers/"
    "248663fde6bf7c40190cf10ee396d5662919ecd3/NanoTrack/models/nanotrackv3/"
)
NANO_BACKBONE = ModelFile(
    "nanotrack_backbone.onnx",
    "50be1320abf9384fd3479ea829f95e244cf3f3838190c5ab60c750fb8c1ce828",
    _NANOTRACK_BASE_URL + "nanotrack_backbone.onnx",
)
NANO_HEAD = ModelFile(
    "nanotrack_head.onnx",
    "75357903be3f4817c965af16cb5a11fd32b1467f597a408405a98635ac63f61d",
    _NANOTRACK_BASE_URL + "nanotrack_head.onnx",
)
MODEL_FILES = (YUNET, FASTEST_DET, NANO_BACKBONE, NANO_HEAD)
