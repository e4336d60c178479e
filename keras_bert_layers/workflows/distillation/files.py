"""Where a run keeps its teacher's outputs until it ends."""

TEACHER = "teacher"  # a folder in the run's
TEACHER_OUTPUTS = f"{TEACHER}/[0-9]*.safetensors"
