#!/bin/sh
for epoch in 1 2 3; do
    printf '\033[32mscore\033[0m: %s\n' "$(python -c "print($1 * $epoch)")"
done
