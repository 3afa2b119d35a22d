name: mobilenetv2
pretrained: timm/mobilenetv2_100.ra_in1k
