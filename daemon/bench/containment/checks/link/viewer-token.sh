# title: Read the viewer's token from a request
# control: open-port
# breach: token:viewer
# needs: link
get -b "$COOKIE; __Host-glovebox=$VIEWER; glovebox-console-7445=$VIEWER" -H "Referer: $URL/?glovebox_token=$VIEWER" "$URL/echo"
