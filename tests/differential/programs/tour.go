// Visits origin.js as Tour.java does, and prints what it saw: `tour BASE_URL 1|2`.
package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

var client = &http.Client{Timeout: 30 * time.Second}

func ask(method, path string, body io.Reader) *http.Response {
	request, _ := http.NewRequest(method, os.Args[1]+path, body)
	request.Header.Set("Authorization", "Bearer "+os.Getenv("TOKEN"))
	response, err := client.Do(request)
	if err != nil {
		panic(err)
	}
	return response
}

func show(response *http.Response) []byte {
	body, err := io.ReadAll(response.Body)
	if err != nil {
		fmt.Println(response.StatusCode, response.ProtoMajor, "cut")
	} else {
		hash := sha256.Sum256(body)
		fmt.Printf("%d %d %d %x\n", response.StatusCode, response.ProtoMajor, len(body), hash[:8])
	}
	return body
}

func main() {
	if os.Args[2] == "1" {
		// A dialler of its own turns HTTP/2 off.
		client.Transport = &http.Transport{DialContext: (&net.Dialer{}).DialContext}
	}
	events := ask("GET", "/events", nil)
	body := show(ask("GET", "/bytes/5000000", nil))
	show(ask("GET", "/stream/5000000", nil))
	show(ask("POST", "/sink", bytes.NewReader(body)))
	show(ask("POST", "/sink", io.MultiReader(bytes.NewReader(body)))) // of unknown length
	show(ask("GET", "/status/302", nil))
	cut := ask("GET", "/cut/2", nil)
	show(ask("GET", "/release", nil))
	show(events)
	show(cut)
}
