/* The kit against what facelet's Python runtime gave for a drawn picture. It needs no interpreter: the model's outputs
 * are stored. To run it on a board, define FACELET_NO_MAIN and call facelet_check(). */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "facelet_kit.h"
#include "facelet_vectors.h"

static int failures;

static void expect(int holds, const char *what, int which) {
  if (!holds) printf("FAILED: %s %d\n", what, which);
  failures += !holds;
}

/* The stored RGB888 picture in another format. For grey, its green stands in. */
static facelet_frame frame_in(facelet_format format) {
  static uint8_t converted[2 * PICTURE_WIDTH * PICTURE_HEIGHT];
  facelet_frame frame = {picture, PICTURE_WIDTH, PICTURE_HEIGHT, 3 * PICTURE_WIDTH, format};
  if (format == FACELET_RGB888) return frame;
  for (int i = 0; i < PICTURE_WIDTH * PICTURE_HEIGHT; i++) {
    const uint8_t *rgb = picture + 3 * i;
    const unsigned packed = (unsigned)(rgb[0] >> 3) << 11 | (unsigned)(rgb[1] >> 2) << 5 | (unsigned)(rgb[2] >> 3);
    if (format == FACELET_GREY) {
      converted[i] = rgb[1];
    } else {
      converted[2 * i + (format == FACELET_RGB565)] = (uint8_t)(packed >> 8);
      converted[2 * i + (format != FACELET_RGB565)] = (uint8_t)packed;
    }
  }
  frame.data = converted;
  frame.stride = (format == FACELET_GREY ? 1 : 2) * PICTURE_WIDTH;
  return frame;
}

/* Compilers and versions of OpenCV round a little apart. A swapped channel or a shift of half a pixel does far more. */
static void check_crop(facelet_format format, int which) {
  static int8_t input[FACELET_INPUT_BYTES];
  const facelet_frame frame = frame_in(format);
  long total = 0;
  expect(facelet_input(&frame, landmarks + 10 * which, input), "the landmarks of crop", which);
  for (int i = 0; i < FACELET_INPUT_BYTES; i++) total += abs(input[i] - crops[which * FACELET_INPUT_BYTES + i]);
  expect(total <= FACELET_INPUT_BYTES / 4, "the pixels of crop", which);
}

static void check_alignment(void) {
  const float one_point[10] = {9, 9, 9, 9, 9, 9, 9, 9, 9, 9};
  const facelet_frame frame = frame_in(FACELET_RGB888);
  check_crop(FACELET_RGB888, 0);
  check_crop(FACELET_RGB565, 1); /* a large face, partly outside the frame */
  check_crop(FACELET_RGB565_BE, 1);
  check_crop(FACELET_GREY, 2); /* a small one, tilted the other way */
  expect(!facelet_input(&frame, one_point, NULL), "refusing landmarks", 0);
}

/* The first probe is the model's output for the first crop. */
static void check_decisions(void) {
  static facelet_face views[VIEWS], probe;
  for (int i = 0; i < VIEWS; i++) facelet_face_of_output(view_outputs + i * FACELET_DIMENSIONS, &views[i]);
  facelet_face_of_output(probe_outputs, &probe);
  for (int i = 0; i < FACELET_DIMENSIONS; i++) expect(fabsf(probe.embedding[i] - embedding[i]) < 1e-5f, "value", i);
#if FACELET_THRESHOLDS > 0
  const facelet_gallery gallery = facelet_gallery_of(views, owners, VIEWS);
  for (int i = 0; i < PROBES; i++) {
    facelet_face_of_output(probe_outputs + i * FACELET_DIMENSIONS, &probe);
    const facelet_verdict verdict = facelet_search(&gallery, &probe, FACELET_GALLERY_FAR, 1);
    expect(verdict.same == same[i] && verdict.view == nearest[i], "the verdict on probe", i);
    expect(fabsf(verdict.threshold - thresholds[i]) < 1e-3f, "the threshold of probe", i);
  }
#endif
}

/* Returns the number of failures. */
int facelet_check(void) {
  failures = 0;
  check_alignment();
  check_decisions();
  if (!failures) printf("The kit agrees with the Python runtime.\n");
  return failures;
}

#ifndef FACELET_NO_MAIN
int main(void) { return facelet_check() != 0; }
#endif

#ifdef FACELET_ON_QEMU
/* The least that a Cortex-M needs to start: a stack, and its FPU switched on. */
extern void _start(void);

static void reset(void) {
  *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
  _start();
}

static void fault(void) { _Exit(2); }

__attribute__((section(".vectors"), used))
void (*const vectors[])(void) = {(void (*)(void))0x20400000, reset, fault, fault};
#endif
