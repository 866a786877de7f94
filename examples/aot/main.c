/* Calls the compiled model. It needs neither Python nor Fusile. */
#include <stdio.h>
#include <stdlib.h>

#include "corners.h"

enum { COUNT = 4, CORNERS = 3 };
static const char *const names[CORNERS] = {"left", "right", "top"};
static float points[COUNT][2] = {{-0.9f, 0.1f}, {0.4f, -0.3f}, {0.1f, 1.6f}, {-0.2f, 0.7f}};

static void check(int failed, const corners_model *model) {
    if (!failed) return;
    fprintf(stderr, "%s\n", corners_last_error(model));
    exit(EXIT_FAILURE);
}

int main(void) {
    corners_model *model;
    check(corners_create(&model, NULL), NULL);

    fusile_tensor inputs[CORNERS_INPUT_COUNT], output;
    inputs[CORNERS_INPUT_POINTS] = (fusile_tensor){points, FUSILE_FLOAT32, 2, {COUNT, 2}};
    check(corners_output_shapes(model, inputs, &output), model);
    float(*probabilities)[CORNERS] = output.data = malloc(output.shape[0] * output.shape[1] * sizeof(float));
    check(corners_run(model, inputs, &output), model);

    for (int i = 0; i < COUNT; i++) {
        int best = 0;
        for (int corner = 1; corner < CORNERS; corner++)
            if (probabilities[i][corner] > probabilities[i][best]) best = corner;
        printf("(%.1f, %.1f) is nearest to the %s corner, with probability %.2f\n", points[i][0], points[i][1],
               names[best], probabilities[i][best]);
    }
    free(probabilities);
    corners_destroy(model);
    return EXIT_SUCCESS;
}
