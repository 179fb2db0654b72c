// Two hobby servos for headctl, on an Uno or Nano (ATmega328P, 16 MHz). No libraries are needed.
//
// Every frame, in either direction, is 9 bytes at 115200 baud:
//   0xA5, version, message type, two 16-bit values, CRC-16/CCITT-FALSE of those 7 bytes
// Values are little-endian, and pulse widths are in ticks of 0.5 us. A reply has REPLY_FLAG set in
// its message type, and contains the values now in effect.
//
// No pulse is output until the limits, the pins and a setpoint have been received, in that order.
// If the host stops sending, the last pulses continue, so the head holds its position. A second pin
// of 0 means no second servo.

#include <util/crc16.h>

enum : uint8_t {
  HELLO_MESSAGE,        // the reply contains both pulse widths
  PAN_LIMITS_MESSAGE,   // minimum and maximum pulse width
  TILT_LIMITS_MESSAGE,  // minimum and maximum pulse width
  PINS_MESSAGE,         // pan pin and tilt pin
  SETPOINT_MESSAGE,     // pan and tilt pulse widths; there is no reply
  BOOT_MESSAGE,         // sent by the board at each boot
  REPLY_FLAG = 0x80
};
const uint8_t SYNC_BYTE = 0xA5;
const uint8_t PROTOCOL_VERSION = 1;
const uint8_t FRAME_BYTES = 9;
const uint8_t CRC_BYTES = 2;

const uint16_t TICKS_PER_US = 2;
const uint16_t MIN_PULSE_TICKS = TICKS_PER_US * 500;
const uint16_t MAX_PULSE_TICKS = TICKS_PER_US * 2500;
const uint16_t PERIOD_TICKS = TICKS_PER_US * 20000U;
// Edges come this long after the compare match, so that a serial interrupt cannot jitter them.
const uint16_t EDGE_DELAY_TICKS = TICKS_PER_US * 20;
// The interrupt handler raises a pin this much later than it lowers one.
const uint16_t RISING_EDGE_LAG_TICKS = TICKS_PER_US * 2;
const uint8_t IDLE_PHASE = 2;

struct ServoOutput {
  uint8_t pin;
  uint8_t bitMask;
  volatile uint8_t *portRegister;
  uint16_t minTicks;
  uint16_t maxTicks;
  volatile uint16_t pulseTicks;  // 0 for no pulse
} outputs[2];

// Timer 1 cycles through three phases: the pan pulse, the tilt pulse, and the rest of the period.
ISR(TIMER1_COMPA_vect) {
  static uint8_t phase = IDLE_PHASE;
  static uint16_t remainingTicks = PERIOD_TICKS;
  while (TCNT1 < EDGE_DELAY_TICKS) {}
  if (phase < IDLE_PHASE) *outputs[phase].portRegister &= ~outputs[phase].bitMask;
  phase = phase == IDLE_PHASE ? 0 : phase + 1;
  uint16_t phaseTicks = remainingTicks;
  if (phase < IDLE_PHASE) {
    phaseTicks = outputs[phase].pulseTicks;
    if (phaseTicks) *outputs[phase].portRegister |= outputs[phase].bitMask;
    else phaseTicks = MIN_PULSE_TICKS;
    phaseTicks += RISING_EDGE_LAG_TICKS;
  }
  OCR1A = phaseTicks - 1;
  remainingTicks = phase == IDLE_PHASE ? PERIOD_TICKS : remainingTicks - phaseTicks;
}

uint16_t computeCrc(const uint8_t *frame) {
  uint16_t crc = 0xFFFF;
  for (uint8_t i = 0; i < FRAME_BYTES - CRC_BYTES; i++) crc = _crc_xmodem_update(crc, frame[i]);
  return crc;
}

void sendReply(uint8_t messageType, uint16_t firstValue, uint16_t secondValue) {
  uint8_t frame[FRAME_BYTES] = {SYNC_BYTE, PROTOCOL_VERSION, uint8_t(REPLY_FLAG | messageType),
                                lowByte(firstValue), highByte(firstValue),
                                lowByte(secondValue), highByte(secondValue)};
  uint16_t crc = computeCrc(frame);
  frame[7] = lowByte(crc);
  frame[8] = highByte(crc);
  Serial.write(frame, FRAME_BYTES);
}

void setPulseWidth(ServoOutput &output, uint16_t pulseTicks) {
  pulseTicks = constrain(pulseTicks, output.minTicks, output.maxTicks);
  noInterrupts();
  output.pulseTicks = pulseTicks;
  interrupts();
}

void setPin(ServoOutput &output, uint8_t pin) {
  if (pin == output.pin) return;
  if (pin) pinMode(pin, OUTPUT);
  noInterrupts();
  *output.portRegister &= ~output.bitMask;
  output.pin = pin;
  output.portRegister = portOutputRegister(digitalPinToPort(pin));
  output.bitMask = pin ? digitalPinToBitMask(pin) : 0;
  output.pulseTicks = 0;
  interrupts();
}

// Pins 0 and 1 are the serial port.
bool isValidPin(uint16_t pin) { return pin >= 2 && pin < NUM_DIGITAL_PINS; }

void handleMessage(uint8_t messageType, uint16_t firstValue, uint16_t secondValue) {
  ServoOutput &pan = outputs[0];
  ServoOutput &tilt = outputs[1];
  if (messageType == HELLO_MESSAGE) {
    sendReply(messageType, pan.pulseTicks, tilt.pulseTicks);
  } else if (messageType == PAN_LIMITS_MESSAGE || messageType == TILT_LIMITS_MESSAGE) {
    ServoOutput &output = messageType == PAN_LIMITS_MESSAGE ? pan : tilt;
    if (MIN_PULSE_TICKS <= firstValue && firstValue <= secondValue &&
        secondValue <= MAX_PULSE_TICKS) {
      output.minTicks = firstValue;
      output.maxTicks = secondValue;
      if (output.pulseTicks) setPulseWidth(output, output.pulseTicks);
    }
    sendReply(messageType, output.minTicks, output.maxTicks);
  } else if (messageType == PINS_MESSAGE) {
    if (pan.maxTicks && tilt.maxTicks && isValidPin(firstValue) &&
        (!secondValue || isValidPin(secondValue)) && firstValue != secondValue) {
      setPin(pan, firstValue);
      setPin(tilt, secondValue);
    }
    sendReply(messageType, pan.pin, tilt.pin);
  } else if (messageType == SETPOINT_MESSAGE && pan.pin) {
    setPulseWidth(pan, firstValue);
    setPulseWidth(tilt, secondValue);
  }
}

void setup() {
  // Any valid register will do: writes have no effect while the bit masks are 0.
  outputs[1].portRegister = &PORTB;
  outputs[0].portRegister = &PORTB;
  TIMSK0 = 0;  // millis() is not used, and its interrupt would jitter the pulses
  TCCR1A = 0;
  OCR1A = PERIOD_TICKS;
  TCCR1B = _BV(WGM12) | _BV(CS11);  // clear on compare match, with a prescaler of 8
  TIMSK1 = _BV(OCIE1A);
  Serial.begin(115200);
  sendReply(BOOT_MESSAGE, 0, 0);
}

// Parse a sliding window of the last FRAME_BYTES bytes, so a corrupt frame affects no other frame.
void loop() {
  static uint8_t frame[FRAME_BYTES];
  if (!Serial.available()) return;
  memmove(frame, frame + 1, FRAME_BYTES - 1);
  frame[FRAME_BYTES - 1] = Serial.read();
  if (frame[0] != SYNC_BYTE || computeCrc(frame) != word(frame[8], frame[7])) return;
  if (frame[1] == PROTOCOL_VERSION) {
    handleMessage(frame[2], word(frame[4], frame[3]), word(frame[6], frame[5]));
  } else {
    sendReply(HELLO_MESSAGE, 0, 0);  // reports PROTOCOL_VERSION to the host
  }
}
