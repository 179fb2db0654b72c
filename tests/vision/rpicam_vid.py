"""A fake `rpicam-vid`. Its frames grow brighter, and it appends its process id to the file `pids`.

Quirk `cropped_mode`: without `--mode`, it uses the sensor mode nearest the output size.
Quirk `invalid_crops`: with RPICAM_INVALID_CROPS set, it lists placeholders for crops and rates.
RPICAM_SENSOR selects the sensor. The mode in use is written to the file `mode`.
"""

import argparse
import os
import sys
import time
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

# Bit depth, width, height, maximum fps and crop, as real cameras list them.
SENSOR_MODES = {
    "ov5647": [
        (10, 640, 480, 58.92, "(16, 0)/2560x1920"),
        (10, 1296, 972, 43.25, "(0, 0)/2592x1944"),
        (10, 1920, 1080, 30.62, "(348, 434)/1928x1080"),
        (10, 2592, 1944, 15.63, "(0, 0)/2592x1944"),
    ],
    "imx219": [
        (10, 640, 480, 206.65, "(1000, 752)/1280x960"),
        (10, 1640, 1232, 41.85, "(0, 0)/3280x2464"),
        (10, 1920, 1080, 47.57, "(680, 692)/1920x1080"),
        (10, 3280, 2464, 21.19, "(0, 0)/3280x2464"),
        (8, 640, 480, 206.65, "(1000, 752)/1280x960"),
        (8, 1640, 1232, 83.70, "(0, 0)/3280x2464"),
        (8, 1920, 1080, 47.57, "(680, 692)/1920x1080"),
        (8, 3280, 2464, 21.19, "(0, 0)/3280x2464"),
    ],
    "imx477": [
        (10, 1332, 990, 120.05, "(696, 528)/2664x1980"),
        (12, 2028, 1080, 50.03, "(0, 440)/4056x2160"),
        (12, 2028, 1520, 40.01, "(0, 0)/4056x3040"),
        (12, 4056, 3040, 10.00, "(0, 0)/4056x3040"),
    ],
    "imx708": [
        (10, 1536, 864, 120.13, "(768, 432)/3072x1728"),
        (10, 2304, 1296, 56.03, "(0, 0)/4608x2592"),
        (10, 4608, 2592, 14.35, "(0, 0)/4608x2592"),
    ],
}


def print_camera(index, sensor):
    bit_depth, width, height, *_ = max(SENSOR_MODES[sensor])
    print(f"{index} : {sensor} [{width}x{height} {bit_depth}-bit RGGB] (/base/soc/{sensor}@1a)")
    prefix = "    Modes: "
    for bit_depth, modes in groupby(SENSOR_MODES[sensor], key=lambda mode: mode[0]):
        prefix += f"'SRGGB{bit_depth}{'_CSI2P' if bit_depth > 8 else ''}' : "
        for _, width, height, fps, crop in modes:
            if os.environ.get("RPICAM_INVALID_CROPS"):
                fps = 30
                crop = "(65535, 65535)/65535x65535"
            print(f"{prefix}{width}x{height} [{fps:.2f} fps - {crop} crop]")
            prefix = " " * len(prefix)
        prefix = " " * 11
    print()


def select_mode(sensor, width, height, bit_depth=12):
    def get_distance(mode):
        mode_bit_depth, mode_width, mode_height, *_ = mode
        return abs(mode_width - width) + abs(mode_height - height), abs(mode_bit_depth - bit_depth)

    bit_depth, width, height, *_ = min(SENSOR_MODES[sensor], key=get_distance)
    return f"{width}:{height}:{bit_depth}"


def parse_arguments():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("camera", "timeout", "quality", "width", "height", "shutter"):
        parser.add_argument(f"--{name}", type=int)
    for name in ("nopreview", "flush", "list-cameras"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--framerate", type=float)
    parser.add_argument("--codec", choices=["mjpeg"])
    parser.add_argument("--output", choices=["-"])
    parser.add_argument("--mode", type=lambda text: [int(field) for field in text.split(":")])
    return parser.parse_args()


def write_frames(width, height, fps):
    for level in range(20, 250):
        image = np.random.default_rng(level).integers(-9, 9, (height, width, 3)) + level
        try:
            os.write(1, cv2.imencode(".jpg", image.astype(np.uint8))[1].tobytes())
        except BrokenPipeError:
            return
        time.sleep(1 / fps)


def main():
    arguments = parse_arguments()
    sensors = os.environ.get("RPICAM_SENSOR", "imx708").split(",")
    if arguments.list_cameras:
        print("Available cameras\n-----------------")
        for index, sensor in enumerate(sensors):
            print_camera(index, sensor)
        return
    if arguments.camera >= len(sensors):
        sys.exit("ERROR: *** selected camera is not available ***")
    requested_mode = arguments.mode or (arguments.width, arguments.height)
    program_path = Path(sys.argv[0])
    selected_mode = select_mode(sensors[arguments.camera], *requested_mode)
    program_path.with_name("mode").write_text(selected_mode)
    with program_path.with_name("pids").open("a") as pid_file:
        print(os.getpid(), file=pid_file)
    write_frames(arguments.width, arguments.height, arguments.framerate)
    time.sleep(120)  # even after a broken pipe, so that only a signal ends the process


if __name__ == "__main__":
    main()
