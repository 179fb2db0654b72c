# headctl run --config config.yaml
# Flags beat the environment (HEADCTL_CAMERA, ...), which beats this file.
# docs/configuration.md lists every setting.

camera: sim          # 0, /dev/video0, http://..., rtsp://..., or a video file
servos: sim          # or DRIVER:PORT, such as maestro:/dev/ttyACM0
# target: face       # the default with a real camera; or color:red, aruco:7, ...
port: 8000

capture:             # what to ask of a webcam
  width: 640
  height: 480
  fps: 30

# wiring:            # in microseconds; these are the Maestro's defaults
#   channels: [0, 1]
#   centre: [1500, 1500]
#   limits: [[1000, 2000], [1000, 2000]]

follow:
  aim: [0.5, 0.5]    # [0.5, 0.33] keeps a face in the upper third
  style: tight       # or smooth, for filming
