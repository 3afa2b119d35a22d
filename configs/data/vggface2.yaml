# VGGFace2 in any form. Side files (identity_meta.csv, bb_landmark) are found in or beside the path.
name: vggface2
path: ${oc.env:FACELET_DATA,data}/vggface2
