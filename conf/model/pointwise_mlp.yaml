source: pointwise_mlp
