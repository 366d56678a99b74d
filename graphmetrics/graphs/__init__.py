"""The steps exported from `graphmetrics.modules`, one `.onnx` file each, and the linker that joins them."""

# Scores in this range may be probabilities: exported and quantized sigmoids overshoot [0, 1] a little.
PROBABILITY_RANGE = (-0.01, 1.01)

# A probability that passes 0 or 1 by no more than this has only been rounded.
ROUNDING_ERROR = 2.0**-20

# A ranking resolves probabilities best on their own scale, and keeps it for this many scores outside [0, 1].
MOST_STRAYS = 1000

# In the npu profile, a score is a number if its magnitude is below this. fp16 ends at 65,504.
NPU_SCORE_LIMIT = 60000.0

# The size of a record that lies in no range of areas: an ignored truth, or a detection whose match tells.
NO_SIZE = 6

# What a detection can be, and the IoU below which it is on the background.
KINDS = "right", "ignored", "wrong class", "badly placed", "duplicate", "background"
BACKGROUND_IOU = 0.1
