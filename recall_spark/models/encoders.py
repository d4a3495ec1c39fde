"""History encoders. Each is causal, so one pass over a window gives a summary at every position.

An encoder turns [windows, positions, width] into [windows, outputs, summaries x width] for the last
`outputs` positions. One with several interests gives [windows, outputs, interests, summaries x width].
"""

from recall_spark.config.settings import Model
from recall_spark.models.attention import Attention
from recall_spark.models.pooling import DecayPooling, InterestPooling


def build_encoder(model: Model) -> DecayPooling | Attention:
    assert model.history and model.embedding and model.dropout is not None
    if model.encoder == "multi-interest":
        return InterestPooling(model.decay_rates, model.history, model.embedding, model.interests)
    pooling = DecayPooling([1.0] if model.encoder == "mean" else model.decay_rates, model.history)
    if model.encoder == "attention":
        return Attention(pooling, model.embedding, model.blocks, model.heads, model.dropout)
    return pooling
