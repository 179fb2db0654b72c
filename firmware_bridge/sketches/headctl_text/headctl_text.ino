// Two hobby servos for `headctl run --servos text:PORT`, on any board with the Servo library.
//
// Each line is "PAN,TILT" or "PAN", in whole microseconds, at 115200 baud. Any other line is
// ignored. No pulse is output before the first line. If the host stops sending, the last pulses
// continue.
//
// On an ESP32, install the ESP32Servo library. If its USB socket is wired directly to the chip, as
// on many C3 and S3 boards, enable "USB CDC On Boot" in the IDE's Tools menu.
//
// For `text:udp://HOST:4210`, uncomment and fill in these two lines. There is no authentication:
// anyone on that network can then move the head.
// #define WIFI_NAME "your network"
// #define WIFI_PASSWORD "its password"

#ifdef ESP32
#include <ESP32Servo.h>
const int PINS[2] = {4, 5};  // 18 and 19 are the USB lines of a C3, and 19 is one on an S3
const int TIMER_BITS = 14;   // steps of 1.2 µs; the library's default of 10 bits gives 19.5 µs
#else
#include <Servo.h>
const int PINS[2] = {9, 10};
#endif

// Each joint's pulse width is clamped to these limits. Match them to wiring.limits.
const int LOW_LIMITS_US[2] = {1000, 1000};
const int HIGH_LIMITS_US[2] = {2000, 2000};
// A line with a value outside this range is ignored.
const int MIN_VALID_PULSE_US = 500;
const int MAX_VALID_PULSE_US = 2500;

#ifdef WIFI_NAME
#include <WiFi.h>
#include <WiFiUdp.h>
const int UDP_PORT = 4210;
WiFiUDP udp;
#endif

Servo servos[2];

struct LineParser {
  int pulsesUs[2] = {0, 0};
  int fieldIndex = 0;
  bool isMalformed = false;

  void parseCharacter(int character) {
    bool isDigitCharacter = character >= '0' && character <= '9';
    if (character == '\n' || character == '\r') {
      if (isLineValid()) writePulses();
      *this = LineParser();
    } else if (character == ',' && fieldIndex == 0) {
      fieldIndex = 1;
    } else if (isDigitCharacter && pulsesUs[fieldIndex] <= MAX_VALID_PULSE_US / 10) {
      pulsesUs[fieldIndex] = 10 * pulsesUs[fieldIndex] + character - '0';
    } else {
      isMalformed = true;
    }
  }

  bool isLineValid() {
    for (int joint = 0; joint <= fieldIndex; joint++) {
      int pulseUs = pulsesUs[joint];
      if (pulseUs < MIN_VALID_PULSE_US || pulseUs > MAX_VALID_PULSE_US) return false;
    }
    return !isMalformed;
  }

  void writePulses() {
    // Attach both before the first pulse, since they may share a timer that `attach` resets.
    for (int joint = 0; joint <= fieldIndex; joint++) attachServo(joint);
    for (int joint = 0; joint <= fieldIndex; joint++) {
      int pulseUs = constrain(pulsesUs[joint], LOW_LIMITS_US[joint], HIGH_LIMITS_US[joint]);
      servos[joint].writeMicroseconds(pulseUs);
    }
  }

  static void attachServo(int joint) {
    if (servos[joint].attached()) return;
    servos[joint].attach(PINS[joint], MIN_VALID_PULSE_US, MAX_VALID_PULSE_US);
#ifdef ESP32
    servos[joint].setTimerWidth(TIMER_BITS);  // after `attach`, which restores the default
#endif
  }
} serialParser;

void setup() {
  Serial.begin(115200);
  Serial.println("headctl ready");
#ifdef WIFI_NAME
  WiFi.begin(WIFI_NAME, WIFI_PASSWORD);
  WiFi.setSleep(false);  // in sleep mode, packets arrive only about ten times a second
  while (WiFi.status() != WL_CONNECTED) delay(100);
  Serial.println(WiFi.localIP());
  udp.begin(UDP_PORT);
#endif
}

void loop() {
  while (Serial.available()) serialParser.parseCharacter(Serial.read());
#ifdef WIFI_NAME
  if (udp.parsePacket()) {
    LineParser packetParser;
    while (udp.available()) packetParser.parseCharacter(udp.read());
  }
#endif
}
