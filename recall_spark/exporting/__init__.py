"""A published model in forms that other systems read: vectors as Parquet, and the user tower as ONNX."""

import os

# ONNX Runtime reads this as it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
