"""The files that a pipeline reads in its folder."""

TOKENIZER = "tokenizer.json"
CHAT_TEMPLATE = "chat_template.jinja"
MEL_FILTERS = "mel_filters.npy"
