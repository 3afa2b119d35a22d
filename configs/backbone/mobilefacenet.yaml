name: mobilefacenet
