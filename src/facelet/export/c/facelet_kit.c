/* Pixels are rounded wherever the Python runtime rounds them: an int8 model shows a difference of one level. */
#include "facelet_kit.h"

#include <math.h>

/* From a place in the enlarged crop to the frame: (a x + b y + c, -b x + a y + d). */
typedef struct {
  double a, b, c, d;
  int factor; /* a large face is sampled at this multiple of the crop's size, then averaged */
} warp;

/* The rotation, scale and shift that carry the landmarks closest to the template, by least squares, and inverted. */
static int fit_warp(const float landmarks[10], warp *fitted) {
  double x = 0, y = 0, u = 0, v = 0, spread = 0, wanted = 0, re = 0, im = 0;
  for (int i = 0; i < 10; i += 2) {
    x += landmarks[i] / 5.0;
    y += landmarks[i + 1] / 5.0;
    u += facelet_template[i] / 5.0;
    v += facelet_template[i + 1] / 5.0;
  }
  for (int i = 0; i < 10; i += 2) {
    const double dx = landmarks[i] - x, dy = landmarks[i + 1] - y;
    const double du = facelet_template[i] - u, dv = facelet_template[i + 1] - v;
    spread += dx * dx + dy * dy;
    wanted += du * du + dv * dv;
    re += dx * du + dy * dv;
    im += dx * dv - dy * du;
  }
  if (!(spread > 1 && spread < 1e11)) return 0; /* one point, not a number, or larger than any frame */
  re /= spread;
  im /= spread;
  const double squared_scale = re * re + im * im;
  if (!(squared_scale * spread / wanted > 0.5)) return 0;
  const int factor = (int)fmax(1, ceil(1 / sqrt(squared_scale) - 0.5));
  const double shift_x = factor * (u - re * x + im * y) + (factor - 1) / 2.0;
  const double shift_y = factor * (v - im * x - re * y) + (factor - 1) / 2.0;
  const double a = re / (factor * squared_scale), b = im / (factor * squared_scale);
  fitted->a = a;
  fitted->b = b;
  fitted->c = -a * shift_x - b * shift_y;
  fitted->d = b * shift_x - a * shift_y;
  fitted->factor = factor;
  return 1;
}

/* What lies outside the frame is black. */
static void read_pixel(const facelet_frame *frame, int x, int y, float rgb[3]) {
  rgb[0] = rgb[1] = rgb[2] = 0;
  if (x < 0 || y < 0 || x >= frame->width || y >= frame->height) return;
  const uint8_t *row = frame->data + (long)y * frame->stride;
  if (frame->format == FACELET_RGB888) {
    rgb[0] = row[3 * x];
    rgb[1] = row[3 * x + 1];
    rgb[2] = row[3 * x + 2];
  } else if (frame->format == FACELET_GREY) {
    rgb[0] = rgb[1] = rgb[2] = row[x];
  } else {
    const int high = frame->format == FACELET_RGB565;
    const unsigned packed = (unsigned)row[2 * x + high] << 8 | row[2 * x + 1 - high];
    const unsigned red = packed >> 11, green = packed >> 5 & 63, blue = packed & 31;
    rgb[0] = (float)(red << 3 | red >> 2); /* repeating the top bits keeps white at 255 */
    rgb[1] = (float)(green << 2 | green >> 4);
    rgb[2] = (float)(blue << 3 | blue >> 2);
  }
}

static void add_bilinear(const facelet_frame *frame, float x, float y, float sums[3]) {
  if (!(x > -1 && y > -1 && x < (float)frame->width && y < (float)frame->height)) return;
  const int left = (int)floorf(x), top = (int)floorf(y);
  const float across = x - (float)left, down = y - (float)top;
  float corners[4][3];
  for (int i = 0; i < 4; i++) read_pixel(frame, left + i % 2, top + i / 2, corners[i]);
  for (int c = 0; c < 3; c++) {
    const float before = fmaf(down, corners[2][c] - corners[0][c], corners[0][c]);
    const float after = fmaf(down, corners[3][c] - corners[1][c], corners[1][c]);
    sums[c] += rintf(fmaf(across, after - before, before));
  }
}

/* OpenCV rounds a half up when it halves a picture, and otherwise to the even neighbour. */
static float rounded_mean(float mean, int halving) { return halving ? floorf(mean + 0.5f) : rintf(mean); }

/* One pixel of the aligned crop of FACELET_CROP. */
static void crop_pixel(const facelet_frame *frame, const warp *w, int column, int row, float rgb[3]) {
  rgb[0] = rgb[1] = rgb[2] = 0;
  for (int y = row * w->factor; y < (row + 1) * w->factor; y++) {
    const double start_x = y * w->b + w->c, start_y = y * w->a + w->d;
    for (int x = column * w->factor; x < (column + 1) * w->factor; x++) {
      add_bilinear(frame, (float)(start_x + x * w->a), (float)(start_y - x * w->b), rgb);
    }
  }
  const float share = 1.0f / (float)(w->factor * w->factor);
  for (int c = 0; c < 3; c++) rgb[c] = rounded_mean(rgb[c] * share, w->factor == 2);
}

/* How much the crop's pixel `source` counts in the input's `target`: by area, or bilinearly for a larger input. */
static float resize_weight(int target, int source) {
  const float step = (float)FACELET_CROP / FACELET_SIDE;
  if (FACELET_SIDE > FACELET_CROP) {
    const float middle = fminf(fmaxf(((float)target + 0.5f) * step - 0.5f, 0), FACELET_CROP - 1);
    return fmaxf(0, 1 - fabsf(middle - (float)source));
  }
  const int start = target * FACELET_CROP - source * FACELET_SIDE; /* in exact parts of a pixel */
  const int end = start + FACELET_CROP;
  const int overlap = (end < FACELET_SIDE ? end : FACELET_SIDE) - (start > 0 ? start : 0);
  return overlap > 0 ? (float)overlap / FACELET_CROP : 0;
}

/* One pixel of the square of FACELET_SIDE that the input is cut from. */
static void input_pixel(const facelet_frame *frame, const warp *w, int column, int row, float rgb[3]) {
  const int top = row * FACELET_CROP / FACELET_SIDE, left = column * FACELET_CROP / FACELET_SIDE;
  const int reach = FACELET_CROP / FACELET_SIDE + 1;
  rgb[0] = rgb[1] = rgb[2] = 0;
  for (int y = top - 1; y <= top + reach; y++) {
    const float down = resize_weight(row, y);
    for (int x = left - 1; down > 0 && x <= left + reach; x++) {
      const float weight = down * resize_weight(column, x);
      if (weight > 0) {
        float source[3];
        crop_pixel(frame, w, x, y, source);
        for (int c = 0; c < 3; c++) rgb[c] += weight * source[c];
      }
    }
  }
  for (int c = 0; c < 3; c++) rgb[c] = rounded_mean(rgb[c], 2 * FACELET_SIDE == FACELET_CROP);
}

int facelet_input(const facelet_frame *frame, const float landmarks[10], int8_t *input) {
  warp w;
  if (!fit_warp(landmarks, &w)) return 0;
  const int top = (FACELET_SIDE - FACELET_HEIGHT) / 2, left = (FACELET_SIDE - FACELET_WIDTH) / 2;
  for (int row = 0; row < FACELET_HEIGHT; row++) {
    for (int column = 0; column < FACELET_WIDTH; column++) {
      float rgb[3];
      input_pixel(frame, &w, left + column, top + row, rgb);
      if (FACELET_CHANNELS == 1) { /* BT.601, in OpenCV's fixed point */
        const int32_t luma = 9798 * (int32_t)rgb[0] + 19235 * (int32_t)rgb[1] + 3735 * (int32_t)rgb[2];
        rgb[0] = (float)((luma + 16384) >> 15);
      }
      for (int c = 0; c < FACELET_CHANNELS; c++) *input++ = (int8_t)((int)rgb[c] - 128);
    }
  }
  return 1;
}

static float dot(const float *first, const float *second) {
  float sum = 0;
  for (int i = 0; i < FACELET_DIMENSIONS; i++) sum += first[i] * second[i];
  return sum;
}

/* A small network tells how crowded the embedding's part of the space is. */
static void find_crowding(facelet_face *face) {
  face->margin = 0;
  for (int i = 0; i < FACELET_COVERS; i++) face->covers[i] = 0;
#if FACELET_HIDDEN > 0
  float outputs[1 + FACELET_COVERS];
  for (int i = 0; i <= FACELET_COVERS; i++) outputs[i] = facelet_output_bias[i];
  for (int unit = 0; unit < FACELET_HIDDEN; unit++) {
    const int8_t *weights = facelet_hidden_weight + unit * FACELET_DIMENSIONS;
    float hidden = facelet_hidden_bias[unit];
    for (int i = 0; i < FACELET_DIMENSIONS; i++) hidden += face->embedding[i] * (float)weights[i];
    for (int i = 0; hidden > 0 && i <= FACELET_COVERS; i++) {
      outputs[i] += hidden * hidden * facelet_output_weight[unit * (1 + FACELET_COVERS) + i];
    }
  }
  face->margin = FACELET_CROWDING_GAIN * fmaxf(outputs[0] - FACELET_USUAL_CROWDING, 0);
  if (face->margin > FACELET_MOST_MARGIN) face->margin = FACELET_NEVER;
  for (int i = 0; i < FACELET_COVERS; i++) face->covers[i] = (1 + tanhf(outputs[1 + i] / 2)) * FACELET_COVER_SCALE;
#endif
}

void facelet_face_of_embedding(const float *embedding, facelet_face *face) {
  const float length = fmaxf(sqrtf(dot(embedding, embedding)), 1e-12f);
  for (int i = 0; i < FACELET_DIMENSIONS; i++) face->embedding[i] = embedding[i] / length;
  find_crowding(face);
}

void facelet_face_of_output(const int8_t *output, facelet_face *face) {
  for (int i = 0; i < FACELET_DIMENSIONS; i++) face->embedding[i] = (float)(output[i] - FACELET_OUTPUT_ZERO_POINT);
  facelet_face_of_embedding(face->embedding, face);
}

/* A model without thresholds gets no functions that decide, so that calling one fails when you link. */
#if FACELET_THRESHOLDS > 0

/* For two faces of usual crowding: linear in the logarithm of the rate. */
static float threshold_at(float rate) {
  const int last = FACELET_THRESHOLDS - 1;
  const float decade = -log10f(rate);
  float threshold = facelet_cosines[0];
  for (int i = 0; i < last; i++) {
    const float along = (decade - facelet_decades[i]) / (facelet_decades[i + 1] - facelet_decades[i]);
    threshold += fminf(fmaxf(along, 0), 1) * (facelet_cosines[i + 1] - facelet_cosines[i]);
  }
  threshold += FACELET_SLOPE_BEYOND * fmaxf(0, decade - facelet_decades[last]);
  return fminf(threshold, (1 + facelet_cosines[last]) / 2);
}

static float surcharge(const facelet_face *first, const facelet_face *second) {
  float added = first->margin + second->margin;
  for (int i = 0; i < FACELET_COVERS; i++) added += first->covers[i] * second->covers[i];
  return fmaxf(added, FACELET_LEAST_SURCHARGE);
}

facelet_verdict facelet_compare(const facelet_face *first, const facelet_face *second, float rate) {
  const float added = surcharge(first, second), threshold = threshold_at(rate) + added;
  facelet_verdict verdict;
  verdict.cosine = dot(first->embedding, second->embedding);
  verdict.same = verdict.cosine >= threshold;
  verdict.too_crowded = added >= FACELET_NEVER;
  verdict.threshold = fminf(1, threshold);
  verdict.view = 0;
  return verdict;
}

/* How many deviations out a normal distribution's upper tail holds this share. */
static float deviations(float share) {
  float low = 0, high = 8;
  for (int i = 0; i < 24; i++) {
    const float middle = (low + high) / 2;
    if (erfcf(middle * 0.70710678f) / 2 > share) low = middle; else high = middle;
  }
  return low;
}

/* One view each of evenly spaced people, of those who can be judged. Returns how many. */
static int sample_people(const facelet_face *views, const int *owners, int count, int sample[FACELET_SAMPLED]) {
  const int step = (count + FACELET_SAMPLED - 1) / FACELET_SAMPLED;
  int people = 0;
  for (int view = 0; view < count; view += step) {
    int later = view + step;
    while (later < count && owners[later] != owners[view]) later += step;
    if (later >= count && views[view].margin < FACELET_NEVER) sample[people++] = view;
  }
  return people;
}

/* Do the enrolled people score higher together than strangers should? */
static float resemblance(const facelet_face *views, const int *owners, int count) {
  int sample[FACELET_SAMPLED];
  const int people = FACELET_HIDDEN > 0 ? sample_people(views, owners, count, sample) : 0;
  if (people < 3) return 0;
  const int pairs = people * (people - 1) / 2;
  const float rate = fminf(0.5f, fmaxf(FACELET_LOOSEST_FITTED, FACELET_TAIL_PAIRS / (float)pairs));
  const float place = rate * (float)(pairs - 1); /* of the quantile, counted from the highest score */
  const int kept = (int)place + 2;
  float highest[FACELET_MOST_IN_TAIL];
  for (int i = 0; i < FACELET_MOST_IN_TAIL; i++) highest[i] = -INFINITY;
  for (int a = 0; a < people; a++) {
    for (int b = a + 1; b < people; b++) {
      const facelet_face *first = &views[sample[a]], *second = &views[sample[b]];
      const float score = dot(first->embedding, second->embedding) - surcharge(first, second);
      for (int i = kept - 1; i >= 0 && highest[i] < score; i--) {
        if (i + 1 < kept) highest[i + 1] = highest[i];
        highest[i] = score;
      }
    }
  }
  const float tail = highest[kept - 2] + (place - floorf(place)) * (highest[kept - 1] - highest[kept - 2]);
  const float out = deviations(rate) / deviations(FACELET_LOOSEST_FITTED);
  const float expected = FACELET_MEDIAN_SCORE + out * (facelet_cosines[0] - FACELET_MEDIAN_SCORE);
  const float excess = tail - expected - FACELET_CHANCE / sqrtf((float)(people - 2));
  return fmaxf(0, fminf(FACELET_STEEPNESS * excess, excess + FACELET_MOST_BEYOND));
}

facelet_gallery facelet_gallery_of(const facelet_face *views, const int *owners, int count) {
  facelet_gallery gallery;
  gallery.views = views;
  gallery.count = count;
  gallery.resemblance = resemblance(views, owners, count);
  return gallery;
}

facelet_verdict facelet_search(const facelet_gallery *gallery, const facelet_face *probe, float rate, int tries) {
  facelet_verdict verdict = {0, 0, -1, 0, 1};
  if (gallery->count < 1 || tries < 1) return verdict;
  /* Each view, and each try, is one more chance for a stranger. */
  const float shared = fminf(FACELET_PAIR_FAR, rate / (float)gallery->count) / (float)tries;
  const float least = threshold_at(shared);
  float best = -INFINITY;
  int chosen = 0;
  for (int view = 0; view < gallery->count; view++) {
    const float cosine = dot(probe->embedding, gallery->views[view].embedding);
    /* Views that could match are ranked by their score, and all others far below them by their cosine. */
    const float merit = cosine >= least ? cosine - surcharge(probe, &gallery->views[view]) : cosine - 8;
    if (merit > best) {
      best = merit;
      chosen = view;
    }
  }
  verdict = facelet_compare(probe, &gallery->views[chosen], shared);
  verdict.view = chosen;
  verdict.same = verdict.same && verdict.cosine >= verdict.threshold + gallery->resemblance;
  verdict.threshold = fminf(1, verdict.threshold + gallery->resemblance);
  return verdict;
}

#endif
