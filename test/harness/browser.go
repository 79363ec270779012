package harness

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// Browser is one tab of a headless Chromium on the host, driven over its DevTools pipe.
type Browser struct {
	h       *Host
	orders  *os.File
	answers *os.File
	lines   *bufio.Reader
	tab     string
	lastID  int
}

// Browser starts one with no cookies, until the test ends. It takes any certificate.
func (h *Host) Browser() *Browser {
	h.t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		h.t.Skip("this test needs Debian's chromium")
	}
	profile, err := os.MkdirTemp(h.Dir, "chromium")
	h.check(err)
	theirOrders, orders, err := os.Pipe()
	h.check(err)
	answers, theirAnswers, err := os.Pipe()
	h.check(err)
	cmd := h.Program(program, "--headless", "--no-sandbox", "--disable-gpu", "--ignore-certificate-errors", "--disable-background-networking",
		"--disable-component-update", "--no-first-run", "--remote-debugging-pipe", "--user-data-dir="+profile, "about:blank")
	cmd.ExtraFiles = []*os.File{theirOrders, theirAnswers}
	process := h.StartCmd(cmd)
	theirOrders.Close()
	theirAnswers.Close()
	h.t.Cleanup(func() {
		orders.Close() // which ends it with its children
		process.Wait()
		answers.Close()
	})
	b := &Browser{h: h, orders: orders, answers: answers, lines: bufio.NewReader(answers)}
	var tab struct{ TargetID, SessionID string }
	h.check(b.call("Target.createTarget", map[string]any{"url": "about:blank"}, &tab))
	h.check(b.call("Target.attachToTarget", map[string]any{"targetId": tab.TargetID, "flatten": true}, &tab))
	b.tab = tab.SessionID
	return b
}

func (b *Browser) call(method string, params map[string]any, result any) error {
	b.lastID++
	order := map[string]any{"id": b.lastID, "method": method, "params": params}
	if b.tab != "" {
		order["sessionId"] = b.tab
	}
	encoded, err := json.Marshal(order)
	b.h.check(err)
	_, err = b.orders.Write(append(encoded, 0))
	b.h.check(err)
	b.h.check(b.answers.SetReadDeadline(time.Now().Add(StepTimeout())))
	for {
		line, err := b.lines.ReadBytes(0)
		b.h.check(err)
		var answer struct {
			ID            int
			Result, Error json.RawMessage
		}
		if b.h.check(json.Unmarshal(line[:len(line)-1], &answer)); answer.ID != b.lastID {
			continue
		} else if answer.Error != nil {
			return fmt.Errorf("%s: %s", method, answer.Error)
		}
		return json.Unmarshal(answer.Result, result)
	}
}

// Open goes to a URL, and returns the page's text once it has loaded.
func (b *Browser) Open(url string) string {
	b.h.t.Helper()
	var outcome struct{ ErrorText string }
	if b.h.check(b.call("Page.navigate", map[string]any{"url": url}, &outcome)); outcome.ErrorText != "" {
		b.h.t.Fatalf("open %s: %s", url, outcome.ErrorText)
	}
	b.Await(`document.readyState == "complete"`)
	return b.Eval("document.body.innerText")
}

func (b *Browser) eval(expression string) (string, error) {
	var outcome struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}
	err := b.call("Runtime.evaluate", map[string]any{"expression": "(async () => String(await (" + expression + ")))()", "awaitPromise": true}, &outcome)
	if outcome.ExceptionDetails != nil {
		err = fmt.Errorf("%s: %s", expression, outcome.ExceptionDetails)
	}
	return outcome.Result.Value, err
}

// Eval returns the value of a JavaScript expression in the page, as text.
func (b *Browser) Eval(expression string) string {
	b.h.t.Helper()
	value, err := b.eval(expression)
	b.h.check(err)
	return value
}

// Sees reports whether an expression is true. While the page reloads, none is.
func (b *Browser) Sees(expression string) bool {
	value, _ := b.eval(expression)
	return value == "true"
}

// Await returns once an expression is true.
func (b *Browser) Await(expression string) {
	b.h.t.Helper()
	b.h.Eventually(expression, func() bool { return b.Sees(expression) })
}
