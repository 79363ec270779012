package units

import (
	"fmt"
	"strconv"
	"strings"
)

// Dollars is an amount of US dollars.
type Dollars float64

// UnmarshalText takes 2.50 or $2.50.
func (d *Dollars) UnmarshalText(text []byte) error {
	amount, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(string(text)), "$"), 64)
	if valid := err == nil && amount >= 0 && amount <= 1e9; !valid {
		return fmt.Errorf("%.64q is not an amount of US dollars: write one such as 2.50", text)
	}
	*d = Dollars(amount)
	return nil
}

// String shows cents, and below a dollar two more places.
func (d Dollars) String() string {
	if d < 1 {
		return fmt.Sprintf("$%.4f", float64(d))
	}
	return fmt.Sprintf("$%.2f", float64(d))
}
