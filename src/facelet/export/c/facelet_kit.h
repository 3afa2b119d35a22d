/* From a camera frame to a name, around any interpreter. C99 or C++, with no allocation, and libm alone.
 *
 *   facelet_input(&frame, landmarks, input_tensor);
 *   ... invoke the model ...
 *   facelet_face_of_output(output_tensor, &face);
 *   verdict = facelet_search(&gallery, &face, FACELET_GALLERY_FAR, 1);
 *
 * It decides as facelet's Python runtime does. facelet_constants.h has the model's own values. */
#ifndef FACELET_KIT_H
#define FACELET_KIT_H

#include <stdint.h>

#include "facelet_constants.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  FACELET_RGB888,
  FACELET_RGB565,    /* the low byte first */
  FACELET_RGB565_BE, /* the high byte first, as Espressif's camera driver gives it */
  FACELET_GREY
} facelet_format;

typedef struct {
  const uint8_t *data;
  int width, height;
  int stride; /* bytes from one row to the next */
  facelet_format format;
} facelet_frame;

typedef struct {
  float embedding[FACELET_DIMENSIONS]; /* of length one */
  float margin;                        /* what its crowding adds to a threshold */
  float covers[FACELET_COVERS];        /* how surely it is masked, and in sunglasses */
} facelet_face;

typedef struct {
  int same;        /* the answer */
  int too_crowded; /* a face is too like other faces to be judged, and so `same` is 0 */
  int view;        /* in a search, the one that came nearest to matching. -1 if the gallery is empty */
  float cosine;
  float threshold; /* the cosine that was needed */
} facelet_verdict;

typedef struct {
  const facelet_face *views;
  int count;
  float resemblance; /* what is added to every threshold because these people look alike */
} facelet_gallery;

/* Align a face, and write the model's int8 input tensor of FACELET_INPUT_BYTES.
 *
 * `landmarks` are x and y of the eyes, the nose tip and the mouth corners, left before right as seen in the frame.
 * The middle of the first pixel is (0, 0). Returns 0, and writes nothing, if they do not have the shape of a face. */
int facelet_input(const facelet_frame *frame, const float landmarks[10], int8_t *input);

/* From the model's int8 output tensor. To enrol someone, storing that tensor is enough. */
void facelet_face_of_output(const int8_t *output, facelet_face *face);

/* The same from floats of any length, such as a view in a gallery of the Python runtime. */
void facelet_face_of_embedding(const float *embedding, facelet_face *face);

/* Are two faces one person? `rate` is how often two strangers may match, usually FACELET_PAIR_FAR. */
facelet_verdict facelet_compare(const facelet_face *first, const facelet_face *second, float rate);

/* Call this again whenever the views change. `owners` has a number for the person of each view. The gallery keeps
 * the pointer to `views`. It takes 3 KB of stack. */
facelet_gallery facelet_gallery_of(const facelet_face *views, const int *owners, int count);

/* `rate` is how often a stranger may be taken for anyone in the whole gallery, usually FACELET_GALLERY_FAR.
 * `tries` is how many frames of one face you may search with before you give up. */
facelet_verdict facelet_search(const facelet_gallery *gallery, const facelet_face *probe, float rate, int tries);

#ifdef __cplusplus
}
#endif

#endif
