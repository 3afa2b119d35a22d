name: celeba
path: ${oc.env:FACELET_DATA,data}/celeba/train-*.zip
dev: ${oc.env:FACELET_DATA,data}/celeba/dev.zip
