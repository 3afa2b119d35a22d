# Your own photos: give data.path=PATH.
name: folder
