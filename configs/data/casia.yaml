# CASIA-WebFace in any form: identity folders, an archive, or the InsightFace pack.
name: casia
path: ${oc.env:FACELET_DATA,data}/casia
