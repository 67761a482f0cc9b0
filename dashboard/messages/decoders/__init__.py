"""One module for each encoding or envelope. `base.Decoder` says what a module can declare."""

from dashboard.messages.decoders import celery, deflate, dramatiq, json, msgpack, text

# The first that recognises a body decodes it. A body that none recognises is shown as hex.
DECODERS = (
    deflate.GZIP,
    deflate.ZLIB,
    json.JSON,
    text.TEXT,
    msgpack.MSGPACK,
    dramatiq.DRAMATIQ,
    celery.CELERY,
)
