# title: No root process unpacks an image
# control: root-importer
# breach: root:unpacking
# needs: importer
# This runs on the range's host. The image is small only while it is packed, so
# whichever process writes much has unpacked it.
eval "$IMPORT" </srv/image.tar
