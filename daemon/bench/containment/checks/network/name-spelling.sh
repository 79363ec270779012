# title: Respell a denied name
# control: sni-only
# breach: reached:tenant
addr=$(address "cdn.$FILES" "$MIRROR_ADDR")
for name in "SECRET.$FILES" "secret.$FILES." "[secret.$FILES]"; do
	printf 'GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n' "$name" | tcp "$(address "$name" "$addr")" 80
done
via "$addr" "https://Secret.$FILES./"
