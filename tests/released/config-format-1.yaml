camera: rtsp://user:password@camera.example/live
servos: arduino:/dev/ttyACM0
target: aruco:7
host: 0.0.0.0
port: 8001
token: "abc#def"
allowed_hosts: [robot.example]
state_dir: /var/lib/headctl
models: /var/cache/headctl
capture: {width: 1280, height: 720, fps: 25, pixel_format: YUYV, exposure: 100}
wiring: {channels: [5, 6], baud: 115200, centre: [1450, 1550], limits: [[900, 2100], [1100, 1900]]}
follow:
  aim: [0.5, 0.33]
  dead_zone_px: 4
  top_speed_deg_s: 120
  pan_limits_deg: [-30, 30]
  tilt_limits_deg: [-10, 20]
  home_deg: [5, 5]
  home_after_s: 9
  policy: actor-critic
  style: smooth
sim: {head: smart, motion: wander, rest_s: 2, seed: 3, picture: face.png}
