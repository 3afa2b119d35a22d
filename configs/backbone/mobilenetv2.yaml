name: mobilenetv2
