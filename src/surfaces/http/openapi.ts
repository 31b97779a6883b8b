import { z } from 'zod';
import { errorStatus } from '../../base/errors.ts';
import { version } from '../../base/package-files.ts';
import { allOperations, argumentsOf, schemaOf } from '../../operations/arguments.ts';
import type { Operation } from '../../operations/table/define.ts';
import { API_PREFIX, EVENT_STREAM, NDJSON, PATH_ARGUMENT, pathArguments, takesBody } from './protocol.ts';

const failure = z.object({
  error: z.object({ code: z.enum(Object.keys(errorStatus)), message: z.string(), hint: z.string() }),
});

const json = (schema: object) => ({ 'application/json': { schema } });
const lines = (description: string) => ({ schema: { type: 'string', description } });

export function openApiDocument(): object {
  const paths: Record<string, Record<string, object>> = {};
  for (const [name, operation] of allOperations) {
    const [method, path] = operation.http;
    (paths[API_PREFIX + path.replace(PATH_ARGUMENT, '{$1}')] ??= {})[method.toLowerCase()] = describe(name, operation);
  }
  return {
    openapi: '3.1.0',
    info: { title: 'Tilde', version, license: { name: 'Apache-2.0', identifier: 'Apache-2.0' } },
    security: [{ token: [] }],
    paths,
    components: {
      securitySchemes: { token: { type: 'http', scheme: 'bearer' } },
      responses: {
        Failure: { description: 'A stable code, the cause and the next step', content: json(schemaOf(failure)) },
      },
    },
  };
}

function describe(name: string, operation: Operation): object {
  const inPath = pathArguments(operation);
  const all = argumentsOf(operation);
  const inBody = takesBody(operation) ? all.filter((argument) => !inPath.includes(argument.name)) : [];
  const required = inBody.filter((argument) => argument.required).map((argument) => argument.name);
  const properties = Object.fromEntries(inBody.map((argument) => [argument.name, argument.schema]));
  const body = { type: 'object', properties, required, additionalProperties: false };
  const content = {
    ...json(schemaOf(operation.output)),
    [NDJSON]: lines('Lines of {"progress"}, and then one {"result"} or {"error"}'),
    ...(name === 'events' && { [EVENT_STREAM]: lines('One message for each event. Last-Event-ID resumes') }),
  };
  return {
    operationId: name,
    summary: operation.summary,
    tags: [name.split('.')[0]],
    parameters: all
      .filter((argument) => !inBody.includes(argument))
      .map((argument) => ({
        name: argument.name,
        in: inPath.includes(argument.name) ? 'path' : 'query',
        description: argument.description,
        required: argument.required,
        schema: argument.schema.format === 'ejson' ? { ...argument.schema, type: 'string' } : argument.schema,
      })),
    ...(inBody.length > 0 && { requestBody: { required: required.length > 0, content: json(body) } }),
    responses: { 200: { description: 'The result', content }, default: { $ref: '#/components/responses/Failure' } },
  };
}
