operators:
  - entries: embedding
    says: max_norm
    reason: It rewrites the weight in place
  - entries: batch_norm
    says: It needs channels
    reason: One sample is an empty vector, with no dimension of channels
  - entries: batch_norm scaled_dot_product_attention
    says: inference mode only
    reason: Training and dropout are out of scope
models: []
untraced: []
finite: []
