// Command checker judges whether a history of key-value operations is linearizable.
//
// It reads a JSON list of operations from standard input, and prints Ok, Illegal or Unknown (out of time).
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

// An operation as history.ts records it. Value and Revision are what was written, or what was read.
type operation struct {
	Client   int
	Kind     string // "put", "swap", "refused-swap" or "get"
	Key      string
	Expected uint64 // the revision that a swap asked to replace
	Value    string
	Revision uint64
	CallUs   int64
	ReturnUs int64
}

// The state of one key. One that has never been written has revision 0.
type register struct {
	value    string
	revision uint64
}

func step(state, input, _ any) (bool, any) {
	held, op := state.(register), input.(operation)
	named := register{op.Value, op.Revision}
	switch op.Kind {
	case "get":
		return named == held, held
	case "put":
		return op.Revision > held.revision, named
	case "swap":
		return op.Expected == held.revision && op.Revision > held.revision, named
	case "refused-swap":
		return op.Expected != held.revision, held
	}
	panic("unknown kind of operation: " + op.Kind)
}

func byKey(history []porcupine.Operation) [][]porcupine.Operation {
	places := map[string]int{}
	var parts [][]porcupine.Operation
	for _, entry := range history {
		key := entry.Input.(operation).Key
		if _, known := places[key]; !known {
			places[key] = len(parts)
			parts = append(parts, nil)
		}
		parts[places[key]] = append(parts[places[key]], entry)
	}
	return parts
}

var model = porcupine.Model{
	Partition:         byKey,
	Init:              func() any { return register{} },
	Step:              step,
	DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%+v", input) },
}

func main() {
	picture := flag.String("picture", "", "where to draw a history that fails, as HTML")
	timeout := flag.Duration("timeout", time.Minute, "how long to search")
	flag.Parse()

	var operations []operation
	decoder := json.NewDecoder(os.Stdin)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&operations); err != nil {
		log.Fatalf("cannot read the history: %v", err)
	}
	history := make([]porcupine.Operation, len(operations))
	for index, op := range operations {
		history[index] = porcupine.Operation{ClientId: op.Client, Input: op, Call: op.CallUs, Return: op.ReturnUs}
	}

	verdict := porcupine.CheckOperationsTimeout(model, history, *timeout)
	if verdict == porcupine.Illegal && *picture != "" {
		_, details := porcupine.CheckOperationsVerbose(model, history, *timeout)
		if err := porcupine.VisualizePath(model, details, *picture); err != nil {
			log.Fatalf("cannot draw the history: %v", err)
		}
	}
	fmt.Println(verdict)
}
