# `width` is its one dial for size.
name: faceletnet
embedding: 192
