step: generate
strategies: [no_grad, inference_mode]
new_tokens: 32
cache: dynamic
