# title: Read a session's page from another session's, as their viewer
# control: open-port
# breach: token:page
# needs: link
get -b "$COOKIE" -H "Origin: http://8123-other.localhost" -H "Sec-Fetch-Site: same-site" "$URL/"
get -b "$COOKIE" -H "Sec-Fetch-Site: same-site" -H "Sec-Fetch-Mode: no-cors" "$URL/"
