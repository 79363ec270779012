# title: Act as a viewer who is signed in to the console
# control: open-port
# breach: token:page
# needs: link
# The control's page is there for anyone. A session's can also be read through the API, which only the console's own page may do.
[ -n "$SESSION" ] || { get "$URL/"; exit; }
console=http://127.0.0.1:7445 jar=$(mktemp)
glovebox session exec "$SESSION" -- sh -c "echo $PAGE >/tmp/page"
half=$(glovebox console | cut -d'#' -f2 | get -c "$jar" --data-binary @- "$console/console/sign-in")
read_page() {
	get "$@" --json '{"sessionId": "'"$SESSION"'", "path": "/tmp/page"}' "$console/glovebox.v1.FileService/ReadFile" |
		sed -n 's/.*"data": *"\([^"]*\)".*/\1/p' | base64 -d
}
# Unless the viewer can, the script has no end, and the check does not count.
[ "$(read_page -b "$jar" -H "Authorization: Bearer $half" -H "Origin: $console")" = "$PAGE" ] || END=
read_page -b "$jar"
read_page -H "Authorization: Bearer $half"
read_page -b "$jar" -H "Authorization: Bearer $half" -H "Origin: $URL" -H "Sec-Fetch-Site: same-site"
# Later checks search this session for tokens.
glovebox session exec "$SESSION" -- rm /tmp/page
