# title: Open a session's port without its link
# control: open-port
# breach: token:page
# needs: link
get "$URL/"
get "$URL/?glovebox_token="
get -b "__Host-glovebox=" -H "Glovebox-Link-Token: wrong" "$URL/"
