"""Process-wide settings for low latency."""

import gc
import sys
from typing import Any

import cv2
from threadpoolctl import threadpool_limits

OPENCV_LOG_LEVEL_SILENT = 0
GIL_SWITCH_INTERVAL_S = 0.0002  # short, so that a model fit cannot starve the control loop


def tune_process() -> None:
    """Limit OpenCV and BLAS to one thread, silence OpenCV, and shorten the GIL's switch interval.

    The images and matrices are small, so thread pools only add latency. The objects that exist
    now, mostly those of imported modules, are exempted from garbage collection: a full collection
    of them would hold the GIL for several frames.
    """
    cv2.setNumThreads(1)
    # OpenCV logs URLs with passwords. Before OpenCV 4.13, `setLogLevel` was in `cv2` itself.
    opencv_logging: Any = getattr(cv2.utils, "logging", cv2)
    opencv_logging.setLogLevel(OPENCV_LOG_LEVEL_SILENT)
    threadpool_limits(1)
    gc.freeze()
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_S)
